# The staging stage. ../../modules/stage/variables.tf and settings.tf list everything that can be set here.

terraform {
  required_version = ">= 1.11"
  required_providers {
    google = { source = "hashicorp/google", version = "~> 7.33" }
    time   = { source = "hashicorp/time", version = "~> 0.14" }
  }
  backend "gcs" {
    # Always <prefix>-terraform. A backend cannot use variables.
    bucket = "acme-usw1-stg-terraform"
  }
}

locals {
  project = "acme-data-staging"
}

# BigLake refuses a person's calls unless they name a project to bill.
provider "google" {
  billing_project       = local.project
  user_project_override = true
}

module "stage" {
  source = "../../modules/stage"

  project     = local.project
  region      = "us-west1"
  prefix      = "acme-usw1-stg"
  subnet_cidr = "10.20.4.0/22"

  spark_runtime_version        = "2.3"
  spark_executors              = 2
  spark_executor_cores         = 4
  spark_max_concurrent_batches = 3
  use_catalog                  = false
  lineage                      = "managed"

  operators       = []
  lineage_viewers = []
  alert_emails    = []
}

output "stage" {
  description = "What the lakedrop command reads to find the staging stage."
  value       = module.stage
}
