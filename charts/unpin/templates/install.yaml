{{- range $object := include "unpin.base" . | fromJsonArray }}
  {{- if has .kind (list "Deployment" "DaemonSet") }}
    {{- include "unpin.configure" (list $ .) }}
  {{- else if has .kind (list "CustomResourceDefinition" "Namespace") }}
    {{- /* With a CRD go all its objects, and with the namespace the install key. */}}
    {{- $_ := merge .metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
  {{- else if not $.Values.tenantRoles.aggregate }}
    {{- range keys .metadata.labels }}
      {{- if hasPrefix "rbac.authorization.k8s.io/aggregate-to-" . }}
        {{- $_ := unset $object.metadata.labels . }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if or (ne .kind "NetworkPolicy") $.Values.networkPolicies.enabled }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}
