{{- /* Renders nothing. It refuses what values.schema.json cannot express. */ -}}

{{- /* Walks a pipeline. Takes node, path, isText, mounts, and variables unless they cannot be known. */ -}}
{{- define "counterfoil.checkNode" -}}
{{- if kindIs "map" .node -}}
  {{- range $key, $child := .node -}}
    {{- if and (not $.isText) (has $key (list "true" "false")) -}}
      {{- fail (printf "%s: Helm has read a key such as y, n, on or off as %s. Quote it, or give the pipeline as text." $.path $key) -}}
    {{- end -}}
    {{- if not (has $key (list "sql" "batch_sql")) -}}
      {{- include "counterfoil.checkNode" (set (set (omit $ "node") "node" $child) "path" (printf "%s.%s" $.path $key)) -}}
    {{- end -}}
  {{- end -}}
{{- else if kindIs "slice" .node -}}
  {{- range $index, $child := .node -}}
    {{- include "counterfoil.checkNode" (set (set (omit $ "node") "node" $child) "path" (printf "%s[%d]" $.path $index)) -}}
  {{- end -}}
{{- else if and (kindIs "float64" .node) (not .isText) -}}
  {{- /* A float keeps whole numbers below 2^53, and other numbers of up to 15 digits. */ -}}
  {{- $size := .node | toString | trimPrefix "-" | float64 -}}
  {{- if or (ge $size 9007199254740992.0) (and (ne $size (floor $size)) (ne $size (printf "%.15g" $size | float64))) -}}
    {{- fail (printf "%s: Helm rounds a number with this many digits. Quote it, or give the pipeline as text." .path) -}}
  {{- end -}}
{{- else if kindIs "string" .node -}}
  {{- range regexFindAll "\\$\\{\\w+\\}" (replace "$${" "" .node) -1 -}}
    {{- if and $.variables (not (has (trimAll "${}" .) $.variables)) -}}
      {{- fail (printf "%s: nothing sets %s. Add it to env or envFrom; database.existingSecret sets DATABASE_URL." $.path .) -}}
    {{- end -}}
  {{- end -}}
  {{- range regexFindAll "/etc/counterfoil/secrets/[-a-z0-9]+" .node -1 -}}
    {{- if not (hasKey $.mounts (base .)) -}}
      {{- fail (printf "%s: nothing is mounted at %s. Set secretMounts.%s to a Secret's name." $.path . (base .)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- $values := .Values -}}
{{- if and .Release.IsUpgrade (not $values.pipelines) -}}
  {{- fail "pipelines: there are none, so this upgrade would stop every consumer. Pass your values file; to stop them, set replicas to 0." -}}
{{- end -}}

{{- range $path, $map := dict "pipelines" $values.pipelines "jobs" $values.jobs "secretMounts" $values.secretMounts "migration.secretMounts" $values.migration.secretMounts -}}
  {{- range $name, $_ := $map -}}
    {{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?$" $name) -}}
      {{- fail (printf "%s.%s: this key goes into names in a pod. Write up to 50 lower-case letters, digits and dashes." $path $name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $variables := list -}}
{{- if not $values.envFrom -}}
  {{- $variables = list "HOSTNAME" "HOME" -}}
  {{- range include "counterfoil.env" (dict "root" .) | fromYamlArray }}{{ $variables = append $variables .name }}{{ end -}}
{{- end -}}
{{- $names := dict -}}
{{- $hasAuth := false -}}
{{- range $key, $given := $values.pipelines -}}
  {{- $path := printf "pipelines.%s" $key -}}
  {{- $pipeline := $given -}}
  {{- if kindIs "string" $given }}{{ $pipeline = fromYaml $given }}{{ end -}}
  {{- with $pipeline.Error }}{{ fail (printf "%s: this is not a pipeline file: %s" $path .) }}{{ end -}}
  {{- range list "name" "database" -}}
    {{- if not (get $pipeline .) }}{{ fail (printf "%s.%s: a pipeline needs this key." $path .) }}{{ end -}}
  {{- end -}}
  {{- with get $names (toString $pipeline.name) -}}
    {{- fail (printf "%s.name: pipelines.%s has the same name. Give each its own." $path .) -}}
  {{- end -}}
  {{- $_ := set $names (toString $pipeline.name) $key -}}
  {{- if and (kindIs "map" $pipeline.console) $pipeline.console.auth }}{{ $hasAuth = true }}{{ end -}}
  {{- $context := dict "node" $pipeline "path" $path "isText" (kindIs "string" $given) "variables" $variables "mounts" ($values.secretMounts | default dict) -}}
  {{- include "counterfoil.checkNode" $context -}}
{{- end -}}

{{- range $key, $_ := $values.podLabels -}}
  {{- if hasKey (include "counterfoil.selector" $ | fromYaml) $key -}}
    {{- fail (printf "podLabels.%s: the chart finds its pods by this label. Remove it." $key) -}}
  {{- end -}}
{{- end -}}
{{- if eq (int $values.ports.metrics) (int $values.ports.webhooks) -}}
  {{- fail "ports.webhooks: this is also ports.metrics. Give them different ports." -}}
{{- end -}}
{{- if and $values.ingress.enabled (not (include "counterfoil.hasWebhooks" .)) -}}
  {{- fail "ingress.enabled: the Ingress serves only webhooks, and no pipeline has a webhook source." -}}
{{- end -}}
{{- if and $values.ingress.enabled (not $values.ingress.host) -}}
  {{- fail "ingress.host: give the name that webhooks are sent to." -}}
{{- end -}}
{{- if and $values.networkPolicy.enabled $values.serviceMonitor.enabled (not $values.networkPolicy.metricsFrom) -}}
  {{- fail "networkPolicy.metricsFrom: it is empty, so Prometheus could not scrape. Add its namespace or its pods." -}}
{{- end -}}

{{- range $name, $job := $values.jobs -}}
  {{- if not (hasKey $values.pipelines $job.pipeline) -}}
    {{- fail (printf "jobs.%s.pipeline: there is no such key in `pipelines`." $name) -}}
  {{- end -}}
  {{- if and (ne $job.command "audit") (not (contains "--handler" (join " " $job.args))) -}}
    {{- fail (printf "jobs.%s.args: `%s` needs a handler. Add --handler and its name." $name $job.command) -}}
  {{- end -}}
  {{- if gt (len (printf "%s-%s" (include "counterfoil.name" $) $name)) 52 -}}
    {{- fail (printf "jobs.%s: with the release's name, this is too long for a CronJob. Shorten it, or set fullnameOverride." $name) -}}
  {{- end -}}
{{- end -}}
{{- if and (include "counterfoil.identity" (dict "root" .)) (not $values.serviceAccount.create) -}}
  {{- fail "workloadIdentity: the chart can mark only a service account that it makes. Set serviceAccount.create, or mark yours and use podLabels." -}}
{{- end -}}
{{- if and $values.migration.serviceAccountName ($values.migration.workloadIdentity | default dict | values | compact) -}}
  {{- fail "migration.workloadIdentity: the chart can mark only a service account that it makes. Remove migration.serviceAccountName, or mark that one yourself." -}}
{{- end -}}
{{- with $values.autoscaling -}}
  {{- if and .enabled (gt (int .minReplicas) (int (.maxReplicas | default 8))) -}}
    {{- fail "autoscaling.maxReplicas: it is below minReplicas. Raise it." -}}
  {{- end -}}
  {{- $limit := (($values.resources).limits).cpu | default 0 | toString -}}
  {{- $thousandths := hasSuffix "m" $limit | ternary (trimSuffix "m" $limit | float64) (mulf $limit 1000) -}}
  {{- if and .enabled $thousandths (ge (.cpu | default "500m" | trimSuffix "m" | float64) $thousandths) -}}
    {{- fail "autoscaling.cpu: no replica could reach it within resources.limits.cpu. Lower it." -}}
  {{- end -}}
{{- end -}}

{{- $consoleIngress := ($values.console).ingress | default dict -}}
{{- if include "counterfoil.hasConsole" . -}}
  {{- if not $hasAuth -}}
    {{- fail "console.enabled: no pipeline has `console.auth`, so no replica would start. Add it to one." -}}
  {{- end -}}
  {{- if has (include "counterfoil.consolePort" . | int) (list (int $values.ports.metrics) (int $values.ports.webhooks)) -}}
    {{- fail "ports.console: this is also ports.metrics or ports.webhooks. Give the console a port of its own." -}}
  {{- end -}}
{{- end -}}
{{- if $consoleIngress.enabled -}}
  {{- if not $values.console.enabled -}}
    {{- fail "console.ingress.enabled: the console is off. Set console.enabled too." -}}
  {{- end -}}
  {{- if or (not $consoleIngress.host) (and $values.ingress.enabled (eq $consoleIngress.host $values.ingress.host)) -}}
    {{- fail "console.ingress.host: give the console a name of its own, which is not that of the webhooks." -}}
  {{- end -}}
  {{- if and $values.networkPolicy.enabled (not $values.networkPolicy.consoleFrom) -}}
    {{- fail "networkPolicy.consoleFrom: it is empty, so the Ingress could not reach the console. Add its controller." -}}
  {{- end -}}
{{- end -}}
