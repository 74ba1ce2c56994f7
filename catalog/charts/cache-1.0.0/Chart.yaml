apiVersion: v2
name: cache
description: An example operator, with a finalizer and a validating webhook.
version: 1.0.0
appVersion: 1.0.0
