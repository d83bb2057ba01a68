# What people may see across the project, and what the loaders must see of BigQuery.

locals {
  project_viewers = concat(
    # `status` gets batches; `doctor` looks at the Eventarc trigger and its subscription.
    setproduct(["roles/dataproc.viewer", "roles/eventarc.viewer", "roles/pubsub.viewer"], distinct(var.operators)),
    setproduct(["roles/datalineage.viewer"], distinct(var.lineage_viewers)),
  )
}

# `doctor` reads the quotas. roles/compute.viewer would also show every machine's metadata.
resource "google_project_iam_custom_role" "quota_viewer" {
  project     = local.project
  role_id     = "${replace(var.prefix, "-", "_")}_quota_viewer"
  title       = "Lakedrop: read Compute Engine's quotas"
  permissions = ["compute.projects.get", "compute.regions.get"]
}

resource "google_project_iam_member" "quota_viewers" {
  for_each = toset(var.operators)

  project = local.project
  role    = "projects/${var.project}/roles/${google_project_iam_custom_role.quota_viewer.role_id}"
  member  = each.key
}

resource "google_project_iam_member" "viewers" {
  for_each = { for pair in local.project_viewers : join(" ", pair) => pair }

  project = local.project
  role    = each.value[0]
  member  = each.value[1]
}

# A swap would drop a table's row access policies, so a rebuild looks for them first. roles/bigquery.dataEditor may not.
resource "google_project_iam_custom_role" "row_policy_viewer" {
  project     = local.project
  role_id     = "${replace(var.prefix, "-", "_")}_row_policy_viewer"
  title       = "Lakedrop: list row access policies"
  permissions = ["bigquery.rowAccessPolicies.list"]
}

resource "google_bigquery_dataset_iam_member" "row_policy_viewers" {
  count = length(local.loaders)

  project    = local.project
  dataset_id = module.spark.dataset
  role       = "projects/${var.project}/roles/${google_project_iam_custom_role.row_policy_viewer.role_id}"
  member     = local.loaders[count.index]
}

# Either engine may take over a load, and must then read the BigQuery job that the other has started. jobUser shows
# only one's own, and the right exists only on a project. It lists no jobs, so it shows only those whose ids are known.
resource "google_project_iam_custom_role" "job_reader" {
  project     = local.project
  role_id     = "${replace(var.prefix, "-", "_")}_job_reader"
  title       = "Lakedrop: read a BigQuery job by its id"
  permissions = ["bigquery.jobs.get"]
}

resource "google_project_iam_member" "job_readers" {
  count = length(local.loaders)

  project = local.project
  role    = "projects/${var.project}/roles/${google_project_iam_custom_role.job_reader.role_id}"
  member  = local.loaders[count.index]
}
