{{/*
`helm upgrade --reuse-values` replaces this chart's defaults with those of the installed one, so a
template that reads values starts by filling in what that chart lacked.
*/}}
{{- define "rayquota.fillDefaults" -}}
{{- $defaults := .Files.Get "files/defaults.yaml" | fromYaml -}}
{{- if ne (int .Values.valuesRevision) (int $defaults.valuesRevision) -}}
{{- range $key, $value := mergeOverwrite (omit $defaults "image" "resources" "config") (deepCopy .Values) -}}
{{- $_ := set $.Values $key $value -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Names are fixed: a cluster has one rayquota, and the binary finds its objects by name. */}}
{{- define "rayquota.labels" -}}
app.kubernetes.io/name: rayquota
{{- end -}}

{{- define "rayquota.subject" -}}
kind: ServiceAccount
name: rayquota
namespace: {{ .Release.Namespace }}
{{- end -}}

{{- define "rayquota.image" -}}
{{- $image := .Values.image -}}
{{- if kindIs "string" $image -}}
{{- $image -}}
{{- else -}}
{{- $image.repository | default (.Files.Get "files/defaults.yaml" | fromYaml).image.repository -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* What the Deployment's pods and the uninstall hook's have in common. */}}
{{- define "rayquota.podSpec" -}}
serviceAccountName: rayquota
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{- toYaml $value | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- end -}}

{{- define "rayquota.container" -}}
image: {{ include "rayquota.image" . | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- with .Values.extraEnv }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* Takes a list of the root and a label selector. Yields what both that and webhook.namespaceSelector select. */}}
{{- define "rayquota.narrowed" -}}
{{- $narrowing := (first .).Values.webhook.namespaceSelector | default dict -}}
{{- $selector := last . | default dict | deepCopy -}}
{{- $expressions := concat ($selector.matchExpressions | default list) ($narrowing.matchExpressions | default list) -}}
{{- range $key, $value := $narrowing.matchLabels -}}
{{- $expressions = append $expressions (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- toYaml (set $selector "matchExpressions" $expressions) -}}
{{- end -}}

{{/* The controller must manage no namespace that the webhook does not see: it would stop what had started there. */}}
{{- define "rayquota.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $scope := $config.managedJobsNamespaceSelector | default dict -}}
{{- $expressions := $scope.matchExpressions | default list -}}
{{- $isLeftOut := false -}}
{{- range $expressions -}}
{{- if and (eq .key "kubernetes.io/metadata.name") (eq .operator "NotIn") (has $.Release.Namespace (.values | default list)) -}}
{{- $isLeftOut = true -}}
{{- end -}}
{{- end -}}
{{- if not $isLeftOut -}}
{{- $own := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list .Release.Namespace) -}}
{{- $_ := set $config "managedJobsNamespaceSelector" (set $scope "matchExpressions" (append $expressions $own)) -}}
{{- end -}}
{{- if .Values.webhook.namespaceSelector -}}
{{- $selector := include "rayquota.narrowed" (list . $config.managedJobsNamespaceSelector) | fromYaml -}}
{{- $_ := set $config "managedJobsNamespaceSelector" $selector -}}
{{- end -}}
{{- if .Values.trial -}}
{{- $_ := set $config "trial" true -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}
