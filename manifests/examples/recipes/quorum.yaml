apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: store
  annotations:
    levee.dev/min-ready: 2m
    levee.dev/unready-pods: if-healthy
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: store}
  maxUnavailable: 1
