# Adopts a checkpoint that another runtime wrote to /var/lib/unpin/import/NAMESPACE/vm-7 on a node.
# unpin keeps two verified copies and moves them off a node that is drained. status.copies[].path says
# where they are. The directory itself is left as it is, and can be removed once the Snapshot is Ready.
apiVersion: unpin.dev/v1alpha1
kind: Snapshot
metadata:
  name: vm-7
spec:
  source:
    node: node1 # the node that has the directory
    path: vm-7
  copies: 2
