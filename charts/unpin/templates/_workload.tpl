{{/* Lays the values over a Deployment or DaemonSet, in place. Takes the root context and the object. */}}
{{- define "unpin.configure" -}}
{{- $root := first . -}}
{{- $object := last . -}}
{{- $name := trimPrefix "unpin-" $object.metadata.name -}}
{{- $own := get $root.Values $name -}}
{{- $pod := $object.spec.template -}}
{{- $container := first $pod.spec.containers -}}

{{- with $root.Values.image -}}
  {{- $version := ternary (print "@" .digest) (print ":" (.tag | default $root.Chart.AppVersion)) (not (empty .digest)) -}}
  {{- $_ := set $container "image" (print .repository $version) -}}
  {{- $_ := set $container "imagePullPolicy" .pullPolicy -}}
  {{- range .pullSecrets -}}
    {{- include "unpin.append" (list $pod.spec "imagePullSecrets" (list (dict "name" .))) -}}
  {{- end -}}
{{- end -}}

{{- range $own.args -}}
  {{- if regexMatch "^--(([a-z]+-)?port|root|node|identity)(=|$)" . -}}
    {{- fail (printf "%s.args: %s cannot be set, because the rest of the install depends on it" $name .) -}}
  {{- end -}}
{{- end -}}
{{- include "unpin.append" (list $container "args" $own.args) -}}
{{- if eq $name "operator" -}}
  {{- range $root.Values.objectStore.allowedEndpoints -}}
    {{- include "unpin.append" (list $container "args" (list (print "--object-store-endpoint=" .))) -}}
  {{- end -}}
{{- end -}}
{{- if ne $root.Values.logLevel "info" -}}
  {{- include "unpin.append" (list $container "env" (list (dict "name" "UNPIN_LOG_LEVEL" "value" $root.Values.logLevel))) -}}
{{- end -}}
{{- include "unpin.append" (list $container "env" $own.env) -}}
{{- include "unpin.append" (list $pod.spec "tolerations" $own.tolerations) -}}

{{- $_ := mergeOverwrite $container.resources (deepCopy ($own.resources | default dict)) -}}
{{- $_ := mergeOverwrite $pod.spec.nodeSelector ($own.nodeSelector | default dict) -}}
{{- $_ := mergeOverwrite $pod.metadata.annotations ($own.podAnnotations | default dict) -}}
{{- /* unpin's own labels win: selectors depend on them. */ -}}
{{- $_ := merge $pod.metadata.labels ($own.podLabels | default dict) -}}
{{- with $own.terminationGracePeriodSeconds -}}
  {{- $_ := set $pod.spec "terminationGracePeriodSeconds" . -}}
{{- end -}}
{{- if hasKey $own "replicas" -}}
  {{- $_ := set $object.spec "replicas" $own.replicas -}}
{{- end -}}
{{- end -}}

{{/* Takes a map, the key of a list in it, and the items to add. */}}
{{- define "unpin.append" -}}
{{- if last . -}}
  {{- $_ := set (first .) (index . 1) (concat (get (first .) (index . 1) | default list) (last .)) -}}
{{- end -}}
{{- end -}}
