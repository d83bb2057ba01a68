# The buckets and the image registry, each with all of its grants.
# A role that is limited to folders cannot list, because listing is a right on the whole bucket.
# legacyBucketReader lists names and reads the bucket's own metadata, and reads no object.

locals {
  # `gcloud storage cp` uploads a large file in parts here, and then joins and deletes them.
  upload_parts = "gcloud/tmp/parallel_composite_uploads/"

  # `lakedrop verify` lands its files here, and deletes them.
  verify_files = ".lakedrop-verify/"

  # No folder means the whole bucket. input/ is a grant of its own, so that changing the others never withdraws it.
  operator_folders = concat(
    var.existing_raw_bucket != null && var.operator_folders == null ? [] : [["input/"]],
    [var.operator_folders == null ? [] : concat(var.operator_folders, [local.upload_parts, local.verify_files])],
  )
}

# By default no file here expires: a queued load, or a replay, reads the very generation that landed.
module "raw" {
  source = "../bucket"

  place                             = local.place
  suffix                            = "raw-data"
  existing                          = one(data.google_storage_bucket.existing[*].name)
  versioned                         = true
  delete_old_generations_after_days = var.old_raw_generation_days
  temporary_folder                  = local.upload_parts
  deletion_protection               = var.deletion_protection
  grants = concat([
    { role = "roles/storage.objectViewer", members = concat([module.trigger.member], local.loaders, var.operators) },
    { role = "roles/storage.legacyBucketReader", members = var.operators },
    ], [
    for folders in local.operator_folders : { role = "roles/storage.objectUser", members = var.operators, folders = folders }
  ])
}

module "processed" {
  source = "../bucket"

  place               = local.place
  suffix              = "processed-data"
  deletion_protection = var.deletion_protection
  grants = [
    { role = "roles/storage.objectViewer", members = concat(local.loaders, var.operators) },
    { role = "roles/storage.legacyBucketReader", members = concat(var.operators, local.deployers, var.release_readers) },
    { role = "roles/storage.objectUser", members = local.loaders, folders = ["output/", "rejects/"] },
    { role = "roles/storage.objectUser", members = local.loaders, folders = ["tables/"] },
    { role = "roles/storage.objectViewer", members = concat(local.deployers, var.release_readers), folders = ["scripts/"] },
    # The trigger reads the release's feeds.
    { role = "roles/storage.objectViewer", members = [module.trigger.member], folders = ["scripts/"] },
    # Creating is not replacing, so a deployer cannot change a release.
    { role = "roles/storage.objectCreator", members = local.deployers, folders = ["scripts/"] },
  ]
}

# Nothing here expires either. Only the sweep can tell which staged files a load still needs.
module "state" {
  source = "../bucket"

  place               = local.place
  suffix              = "etl-state"
  deletion_protection = var.deletion_protection
  grants = [
    { role = "roles/storage.objectUser", members = concat([module.trigger.member], local.loaders) },
    { role = "roles/storage.legacyBucketReader", members = concat([module.trigger.member], local.loaders, var.operators, local.deployers) },
    { role = "roles/storage.objectViewer", members = var.operators },
    # A deployer looks at the stage's formats, schemas and ledger, and asks for rebuilds. It reads no rows.
    { role = "roles/storage.objectViewer", members = local.deployers, folders = ["queue/", "schema/", "feeds/", "ended/", "tasks.json", "sweep.json"] },
    # For counting the rows that a release rebuilds or deletes. A condition may have only twelve operators.
    { role = "roles/storage.objectViewer", members = local.deployers, folders = ["ledger/", "ledger-index/", "partitions/", "commits/", "manifests/"] },
    { role = "roles/storage.objectCreator", members = local.deployers, folders = ["queue/tasks/"] },
    { role = "roles/storage.objectCreator", members = var.operators, folders = ["queue/"] },
  ]
}

# Dataproc's own files, the drivers' output among them. A batch lives 14 days at most.
module "spark_staging" {
  source = "../bucket"

  place               = local.place
  suffix              = "spark-staging"
  delete_after_days   = 90
  soft_delete_days    = 0
  deletion_protection = false
  grants = [
    { role = "roles/storage.objectUser", members = [local.spark] },
    { role = "roles/storage.objectViewer", members = var.operators },
  ]
}

# No clean-up policy: any image may be rolled back to.
resource "google_artifact_registry_repository" "images" {
  project       = local.project
  location      = var.region
  repository_id = "${var.prefix}-images"
  format        = "DOCKER"
  labels        = local.labels
  kms_key_name  = local.place.kms_key

  docker_config {
    immutable_tags = true
  }

  # Only a new, empty registry could take another key.
  lifecycle {
    ignore_changes = [kms_key_name]
  }
}

resource "google_artifact_registry_repository_iam_member" "images" {
  for_each = merge(
    { for member in toset(var.release_readers) : member => "roles/artifactregistry.reader" },
    { for member in toset(local.deployers) : member => "roles/artifactregistry.writer" },
  )

  project    = local.project
  location   = var.region
  repository = google_artifact_registry_repository.images.repository_id
  role       = each.value
  member     = each.key
}
