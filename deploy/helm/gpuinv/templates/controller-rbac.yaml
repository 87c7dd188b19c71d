{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
{{- $name := printf "%s-controller" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuinv.metadata" (list . "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, devicetaintrules], verbs: [list, watch]}
  {{- if not $controller.dryRun }}
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  # Also without controller.taint, so that turning it off removes the rules.
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [delete]}
  {{- if $controller.taint }}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [create]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- if not $controller.dryRun }}
---
# The events of nodes belong in the namespace `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
