{{- if .Values.server.enabled }}
# The server's pod fills it, and may touch no other.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpuinv.metadata" (list . "tokens") | nindent 2 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuinv.metadata" (list . "tokens") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpuinv.metadata" (list . "tokens") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ .Release.Name }}-tokens], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpuinv.metadata" (list . "tokens") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-tokens}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-tokens, namespace: {{ quote .Release.Namespace }}}
{{- end }}
