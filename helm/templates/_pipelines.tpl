{{/* One pipeline's file. Text is never passed through `tpl` or a YAML parser, so nothing in it changes. */}}
{{- define "counterfoil.pipelineText" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toYaml . }}{{ "\n" }}{{ end -}}
{{- end -}}

{{/* The data of a ConfigMap. */}}
{{- define "counterfoil.pipelineFiles" -}}
{{- $files := dict -}}
{{- range $name, $pipeline := .Values.pipelines -}}
  {{- $_ := set $files (printf "%s.yaml" $name) (include "counterfoil.pipelineText" $pipeline) -}}
{{- end -}}
{{- toYaml $files -}}
{{- end -}}

{{/* Not empty if any pipeline has a webhook source. */}}
{{- define "counterfoil.hasWebhooks" -}}
{{- range .Values.pipelines -}}
  {{- $sources := (include "counterfoil.pipelineText" . | fromYaml).sources -}}
  {{- range kindIs "slice" $sources | ternary $sources (list $sources) -}}
    {{- if and (kindIs "map" .) (hasKey . "webhook") }}true{{ end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Not empty if the console is on. With --reuse-values, an earlier release has no such key. */}}
{{- define "counterfoil.hasConsole" -}}
{{- if and .Values.pipelines (.Values.console).enabled }}true{{ end -}}
{{- end -}}

{{- define "counterfoil.consolePort" -}}
{{- .Values.ports.console | default 9465 | int -}}
{{- end -}}
