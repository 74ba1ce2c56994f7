apiVersion: v2
name: cache
description: An example operator, with a finalizer and a validating webhook.
version: 2.0.0
appVersion: 1.1.0
