# Its tag is the chart's appVersion.
image: registry.example/oplift/cache-operator
replicas: 1
