# Deploys, promotes or rolls back, with no stored key. Lakedrop's docs/deploying/releases.md says how to set it up.
name: Deploy
run-name: Deploy ${{ inputs.version }} to ${{ inputs.stage }}

on:
  workflow_call:
    inputs:
      stage:
        type: string
        required: true
      confirm:
        type: boolean
        default: false
  workflow_dispatch:
    inputs:
      stage:
        description: dev gets this commit, staging gets dev's release, and prod gets staging's
        type: choice
        options: [dev, staging, prod]
      version:
        description: To roll back instead, a release that the stage has had
        type: string
      confirm:
        description: Allow the rebuilds and risky changes of feeds that stopped an earlier run
        type: boolean

permissions:
  contents: read
  id-token: write

jobs:
  deploy:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # Google lets in only this environment's jobs, so its protection rules are the stage's gate.
    environment: ${{ inputs.stage }}
    concurrency: deploy-${{ inputs.stage }}
    env:
      STAGE: ${{ inputs.stage }}
      VERSION: ${{ inputs.version }}
      CONFIRM: ${{ inputs.confirm && 'yes' || '' }}
      FROM: ${{ !inputs.version && fromJSON('{"dev":"","staging":"dev","prod":"staging"}')[inputs.stage] || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_version: 1.15.5
          terraform_wrapper: false
      - run: make setup
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.GCP_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GCP_DEPLOYER }}
      - uses: google-github-actions/setup-gcloud@v3
      - name: Let Docker use the stages' registries
        shell: bash
        run: |
          for stage in "$STAGE" ${FROM:+"$FROM"}; do
            terraform -chdir="terraform/stages/$stage" init -input=false
            registry=$(terraform -chdir="terraform/stages/$stage" output -json stage | jq -r .registry)
            gcloud auth configure-docker --quiet "${registry%%/*}"
          done
      - name: Deploy
        shell: bash
        run: |
          .venv/bin/lakedrop deploy --stage "$STAGE" ${FROM:+--from "$FROM"} ${VERSION:+--version "$VERSION"} \
            ${CONFIRM:+--yes} | tee -a "$GITHUB_STEP_SUMMARY"
