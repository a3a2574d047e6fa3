# Reproduces the pipeline, and says whether the change made the model better or worse.
name: Model report

on:
  pull_request:
  push:
    branches: [main, master]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: report-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  report:
    runs-on: ubuntu-latest
    steps:
      # A pull request is checked out as a merge, whose first parent is the tip of the base branch.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip

      - name: Install
        run: |
          make install
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"

      # Give this step your remote's credentials, under `env`.
      - name: Pull the tables
        run: |
          if [ -n "$(dvc remote list)" ]; then
            git ls-files -z '*.dvc' | xargs -0 -r dvc pull --
          fi

      - name: Reproduce
        run: dvc repro

      # Without --fail-if-worse, a worse model is reported but passes.
      - name: Compare with the base
        if: ${{ !cancelled() }}
        run: |
          base=$(git rev-parse --quiet --verify HEAD^ || git rev-parse HEAD)
          logitlab compare "$base" --md --fail-if-worse 2>&1 |
            tee -a "$RUNNER_TEMP/comparison.md" "$GITHUB_STEP_SUMMARY"

      # A fork's token can't write, and the job summary holds the same text.
      - name: Comment
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          MARK: <!-- logitlab report -->
        run: |
          issues="repos/$GITHUB_REPOSITORY/issues"
          body=$(echo "$MARK"; cat "$RUNNER_TEMP/comparison.md")
          ours='.[] | select(.user.type == "Bot" and (.body | startswith(env.MARK))) | .id'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@- <<< "$body"
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@- <<< "$body"
          fi

      - name: Upload the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: reports/report.html
          if-no-files-found: ignore
