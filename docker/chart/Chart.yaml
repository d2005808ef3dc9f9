apiVersion: v2
name: causpref
description: CausPref's API and retraining worker, on your own PostgreSQL and object store
type: application
version: 0.1.0
