# The example catalog as a semver template. Put your own registry in place of registry.example.
schema: olm.semver
generateMajorChannels: true
generateMinorChannels: false
stable:
  bundles:
    - image: registry.example/oplift/cache-bundle:1.0.0
    - image: registry.example/oplift/cache-bundle:1.0.1
    - image: registry.example/oplift/cache-bundle:1.1.0
    - image: registry.example/oplift/cache-bundle:1.2.0
