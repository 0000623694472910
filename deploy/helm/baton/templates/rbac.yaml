apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "baton.metadata" (list . "router") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "baton.metadata" (list . "router") | nindent 2 }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "baton.metadata" (list . "router") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "baton.name" . }}-router}
subjects:
  - {kind: ServiceAccount, name: {{ include "baton.name" . }}-router, namespace: {{ .Release.Namespace | quote }}}
