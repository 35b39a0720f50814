# For unpin.client, and kubectl unpin logs, exec, cp and doctor. Anyone may reach the console, but only with a
# ticket, and the policy gives a ticket only to a caller who may use the actor or its worker. The operator checks
# that it is in force.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: consoletickets.console.unpin.dev}
spec:
  group: console.unpin.dev
  scope: Namespaced
  names: {kind: ConsoleTicket, plural: consoletickets}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: One use of unpin's console, within a minute. The caller makes it, and the operator removes it.
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            minProperties: 1
            maxProperties: 1
            x-kubernetes-validations:
            - {rule: self == oldSelf, message: a ticket cannot be changed}
            properties:
              checkup: {type: boolean}
              session:
                type: object
                required: [actor]
                x-kubernetes-validations:
                - {rule: has(self.logs) != has(self.exec), message: give either logs or exec}
                - {rule: has(self.worker) || has(self.exec), message: logs need a worker}
                properties:
                  actor: {type: string, minLength: 1, maxLength: 63}
                  worker: {type: string, minLength: 1, maxLength: 253}
                  logs:
                    type: object
                    properties:
                      follow: {type: boolean}
                      tail: {type: integer, minimum: 0}
                  exec:
                    type: object
                    x-kubernetes-validations:
                    - {rule: has(self.command) != has(self.file), message: give either a command or a file}
                    properties:
                      command: {type: array, minItems: 1, maxItems: 1024, items: {type: string, maxLength: 131072}}
                      file:
                        type: object
                        required: [operation, path]
                        properties:
                          operation: {type: string, enum: [stat, list, read, read-tree, write, remove, remove-tree]}
                          path: {type: string, maxLength: 12288}
                      stdin: {type: boolean}
                      tty: {type: boolean}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: unpin-console}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [console.unpin.dev], apiVersions: ["*"], resources: [consoletickets], operations: [CREATE]}
  variables:
  # A ticket with no worker is good wherever the actor runs, and no name stands for all pods.
  - name: workerName
    expression: "has(object.spec.session.worker) ? object.spec.session.worker : ''"
  - name: worker
    expression: authorizer.group('').resource('pods').namespace(request.namespace).name(variables.workerName)
  - name: actor
    expression: >-
      authorizer.group('unpin.dev').resource('pausedactors').namespace(request.namespace).name(object.spec.session.actor)
  validations:
  - expression: >-
      !has(object.spec.session) || !has(object.spec.session.logs)
      || variables.worker.subresource('log').check('get').allowed()
    reason: Forbidden
    messageExpression: >-
      'User "' + request.userInfo.username + '" cannot get pods/log of worker ' + object.spec.session.worker
  - expression: >-
      !has(object.spec.session) || !has(object.spec.session.exec)
      || variables.worker.subresource('exec').check('create').allowed()
      || variables.actor.subresource('exec').check('create').allowed()
    reason: Forbidden
    messageExpression: >-
      'User "' + request.userInfo.username + '" cannot create pods/exec in '
      + (variables.workerName == '' ? 'namespace ' + request.namespace : 'worker ' + variables.workerName)
      + ', nor pausedactors/exec in actor ' + object.spec.session.actor
  - expression: >-
      has(object.spec.session) || authorizer.group('').resource('nodes').check('list').allowed()
    reason: Forbidden
    messageExpression: >-
      'User "' + request.userInfo.username + '" cannot list nodes'
  - expression: "!has(object.metadata.finalizers) && !has(object.metadata.ownerReferences)"
    message: a ticket has no finalizers and no owners
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: unpin-console}
spec: {policyName: unpin-console, validationActions: [Deny]}
---
apiVersion: v1
kind: Service
metadata: {name: unpin-console, namespace: unpin-system}
spec:
  selector: {app.kubernetes.io/name: unpin, app.kubernetes.io/component: operator}
  ports:
  - {name: https, port: 443, targetPort: console}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: unpin-console-caller}
rules:
- apiGroups: [console.unpin.dev]
  resources: [consoletickets]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: unpin-console-caller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: unpin-console-caller}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: unpin-console-caller, namespace: unpin-system}
rules:
- apiGroups: [""]
  resources: [services/proxy]
  resourceNames: ["https:unpin-console:https"]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: unpin-console-caller, namespace: unpin-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: unpin-console-caller}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: unpin-console}
rules:
- apiGroups: [console.unpin.dev]
  resources: [consoletickets]
  verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: unpin-console}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: unpin-console}
subjects:
- {kind: ServiceAccount, name: unpin-operator, namespace: unpin-system}
