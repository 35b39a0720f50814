{{/* What `kubectl kustomize manifests` gives, as a JSON list. linked/ points at the repository's own files. */}}
{{- define "unpin.base" -}}
{{- $objects := list -}}
{{- $labels := include "unpin.labels" . | fromJson -}}
{{- range $directory := list "linked/crds" "linked/manifests" -}}
  {{- range $file := ($.Files.Get (print $directory "/kustomization.yaml") | fromYaml).resources -}}
    {{- range $.Files.Get (print $directory "/" $file) | splitList "\n---\n" -}}
      {{- with fromYaml . -}}
        {{- $objects = append $objects (merge . (dict "metadata" (dict "labels" (deepCopy $labels)))) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $objects -}}
{{- end -}}

{{- define "unpin.labels" -}}
{{- $kustomization := required "linked/manifests is missing: check the repository out with its symbolic links" (.Files.Get "linked/manifests/kustomization.yaml") -}}
{{- (first (fromYaml $kustomization).labels).pairs | toJson -}}
{{- end -}}
