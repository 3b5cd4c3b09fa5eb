name: Fumehood
description: Run a risky job in a sandbox, on a private copy of the checkout, and get its changes as a patch.
branding:
  icon: shield
  color: green

inputs:
  run:
    description: The job, as a shell script.
    required: true
  setup:
    description: A shell script to run first, with its own egress.
    default: ""
  setup-allow:
    description: Hosts that the set-up may reach, separated by commas or lines. With none, it reaches any public host.
    default: ""
  allow:
    description: Hosts that the job may reach, separated by commas or lines. With none, it has no network.
    default: ""
  isolated:
    description: Whether to work on a private copy. With `false`, the job changes the checkout itself.
    default: "true"
  timeout:
    description: For the set-up and the job together.
    default: 1h
  image:
    description: The image for the job. By default, Fumehood's own.
    default: ""
  artifacts:
    description: Files, folders or globs to bring out, one a line.
    default: ""
  allow-paths:
    description: Protected paths and CI definitions that the patch may change, one glob a line.
    default: ""
  working-directory:
    description: The folder that the job gets.
    default: "."

outputs:
  exit-code:
    description: The job's, or 124 after a time-out, or 125 if Fumehood failed.
    value: ${{ steps.job.outputs.exit-code }}
  changed:
    description: Whether the patch holds anything.
    value: ${{ steps.job.outputs.changed }}
  patch:
    description: The path of the patch, for `git apply`.
    value: ${{ steps.job.outputs.patch }}
  report:
    description: The path of the JSON report.
    value: ${{ steps.job.outputs.report }}
  artifacts:
    description: The path of the folder of artifacts.
    value: ${{ steps.job.outputs.artifacts }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.15"
        update-environment: false

    - id: install
      shell: bash
      run: '"$GITHUB_ACTION_PATH/ci/action.sh" install'
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}

    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.install.outputs.images }}
        key: ${{ steps.install.outputs.key }}

    - shell: bash
      run: '"$GITHUB_ACTION_PATH/ci/action.sh" images'

    # Saved before the job runs, so that nothing of the job's can be in it.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.install.outputs.images }}
        key: ${{ steps.install.outputs.key }}

    # Inputs go in as variables, never into the script's text.
    - id: job
      shell: bash
      run: '"$GITHUB_ACTION_PATH/ci/action.sh" run'
      env:
        JOB_RUN: ${{ inputs.run }}
        JOB_SETUP: ${{ inputs.setup }}
        JOB_SETUP_ALLOW: ${{ inputs.setup-allow }}
        JOB_ALLOW: ${{ inputs.allow }}
        JOB_ISOLATED: ${{ inputs.isolated }}
        JOB_TIMEOUT: ${{ inputs.timeout }}
        JOB_IMAGE: ${{ inputs.image }}
        JOB_ARTIFACTS: ${{ inputs.artifacts }}
        JOB_ALLOW_PATHS: ${{ inputs.allow-paths }}
        JOB_FOLDER: ${{ inputs.working-directory }}
