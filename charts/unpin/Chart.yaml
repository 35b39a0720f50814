apiVersion: v2
name: unpin
description: A Kubernetes operator that resumes any paused process on any free worker
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # for the console's ValidatingAdmissionPolicy
