{{/*
One pipeline's file, as a quoted string. Text is never passed through `tpl` or a YAML parser, so nothing in it changes.
YAML takes U+0085 for a line break, and toJson leaves it bare.
*/}}
{{- define "counterfoil.pipelineText" -}}
{{- kindIs "string" . | ternary . (printf "%s\n" (toYaml .)) | toJson | replace "\u0085" "\\u0085" -}}
{{- end -}}

{{/* The data of a ConfigMap. */}}
{{- define "counterfoil.pipelineFiles" -}}
{{- range $name, $pipeline := .Values.pipelines }}
{{ $name }}.yaml: {{ include "counterfoil.pipelineText" $pipeline }}
{{- end -}}
{{- end -}}

{{/* Not empty if any pipeline has a webhook source. */}}
{{- define "counterfoil.hasWebhooks" -}}
{{- range .Values.pipelines -}}
  {{- $sources := (kindIs "string" . | ternary . (toYaml .) | fromYaml).sources -}}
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
