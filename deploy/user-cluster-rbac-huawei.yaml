# What cloudseed needs in a user cluster on Huawei Cloud, beside
# user-cluster-rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloudseed-huawei
rules:
  # A balancer's members are the Nodes that run a ready Pod of the Service.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # The defaults of the annotations. This is not a Role, because the first
  # namespace in which it is sought, huawei-cloud-provider, need not exist.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [loadbalancer-config]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloudseed-huawei
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cloudseed-huawei
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:cloud-controller-manager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cloudseed-huawei
  namespace: kube-system
rules:
  # Hold the stock CCM's second Lease, under which it also writes to the cloud.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [endpoint-slice-listener]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloudseed-huawei
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cloudseed-huawei
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:cloud-controller-manager
