# The chart's values on the development cluster, whose images `make deploy` loads.
image:
  registry: sallyport.local
  tag: dev
preStopSeconds: 2
manager:
  resources:
    requests: {cpu: 10m}
gateway:
  resources:
    requests: {cpu: 10m}
egress:
  # The address of the outside host (the tests' stand-in for the internet),
  # and the CA of package test/externalhost, which can sign only for outside.test.
  allowedRanges: [198.51.100.1]
  extraCAs: |
    -----BEGIN CERTIFICATE-----
    MIIBbzCCASGgAwIBAgIBATAFBgMrZXAwGjEYMBYGA1UEAxMPb3V0c2lkZS50ZXN0
    IENBMCAXDTI1MDEwMTAwMDAwMFoYDzIwNzUwMTAxMDAwMDAwWjAaMRgwFgYDVQQD
    Ew9vdXRzaWRlLnRlc3QgQ0EwKjAFBgMrZXADIQAviUn/Fi4JMx1b3eyjqd42uHyU
    wfUI9SRk/uu0iGWd1aOBiTCBhjAOBgNVHQ8BAf8EBAMCAgQwDwYDVR0TAQH/BAUw
    AwEB/zARBgNVHQ4ECgQIlTJn8+FCfgYwUAYDVR0eAQH/BEYwRKAQMA6CDG91dHNp
    ZGUudGVzdKEwMAqHCAAAAAAAAAAAMCKHIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
    AAAAAAAAAAAAMAUGAytlcANBAA0T66LvRaZu6jZOrBRuVM1oKYJxzCIpB1AefOu5
    2DgJ6MHWBsO8K45B2qOt47dDFhYDREJl/jDyDrguHbvfZA8=
    -----END CERTIFICATE-----
