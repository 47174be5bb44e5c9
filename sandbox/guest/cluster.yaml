# The control plane is on loopback, which is no address for an endpoint. This is the guest's way to it.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: from-guest
  labels: {kubernetes.io/service-name: kubernetes}
addressType: IPv4
endpoints: [{addresses: [10.0.2.100]}]
ports: [{name: https, port: 443}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: kube-proxy}]
