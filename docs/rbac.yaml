# All that Airflow needs on a cluster. Put your own subject at the end, then:
#   kubectl apply --namespace NAMESPACE --filename rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow-keras-remote
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [jobset.x-k8s.io, leaderworkerset.x-k8s.io]
    resources: [jobsets, leaderworkersets]
    verbs: [create, get, list, delete]
  # To say why Kueue holds a job, and to see that it has been deactivated.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
  # Each belongs to its workload and goes with it, so Airflow need not read or delete them.
  - apiGroups: [""]
    resources: [configmaps, secrets, services]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Only for a Pathways proxy: to see whose its name is, and for connect().
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow-keras-remote
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: airflow-keras-remote
subjects:
  # On GKE, the Google service account of Airflow's connection. Elsewhere: {kind: ServiceAccount, name: ..., namespace: ...}
  - kind: User
    name: airflow@PROJECT.iam.gserviceaccount.com
