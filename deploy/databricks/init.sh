#!/usr/bin/env bash
# A cluster-scoped init script: installs ringtune and Open MPI on the driver and on every worker.
# It reads the wheel from a volume, so Databricks must run it from a volume too.
#
#   RINGTUNE_WHEELS          the folder into which the bundle's build job has put the wheel
#   RINGTUNE_RUNTIME_PYTHON  the Python of the notebooks and of Spark's tasks
#   RINGTUNE_PREFIX          where the program and its own torch go
set -euo pipefail
shopt -s nullglob

python=${RINGTUNE_RUNTIME_PYTHON:-/databricks/python/bin/python}
prefix=${RINGTUNE_PREFIX:-/local_disk0/ringtune}

die() {
  echo "ringtune: init script: $1" >&2
  exit 1
}

[[ -n ${RINGTUNE_WHEELS:-} ]] ||
  die "RINGTUNE_WHEELS is not set. In the cluster's environment variables, set it to the folder of ringtune's wheel."
wheels=("$RINGTUNE_WHEELS"/ringtune-*.whl)
((${#wheels[@]} == 1)) ||
  die "$RINGTUNE_WHEELS must hold one wheel of ringtune, and holds ${#wheels[@]}. Run: databricks bundle run build"

# Ranks on several nodes need mpirun on the PATH. The wheel holds the other libraries.
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300)
"${apt[@]}" update
"${apt[@]}" install -y --no-install-recommends openmpi-bin

# The runtime's torch is too old for the program, and its other libraries need it as it is. So ours goes in a
# folder apart, of which Python sees only ringtune.
"$python" -m pip install --quiet --disable-pip-version-check --no-cache-dir --upgrade --target "$prefix" \
  "${wheels[0]}[parquet]"
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
ln -sfT "$prefix/ringtune" "$packages/ringtune"

# A node that cannot run the program fails now, with the reason in this script's log.
program=$("$python" -c 'from ringtune.program import program_path; print(program_path())')
"$program" --version
