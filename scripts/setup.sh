# shellcheck shell=bash
# Sourced by ./silt, ./test and .ci/run, which set $root: installs the tools and builds. All output goes to stderr.

root=${root:?}
build=$root/build
toolchain=$build/toolchain

# Prints the path of a conda client, fetching micromamba into the build folder if there is none.
conda_client() {
  local name platform
  for name in micromamba mamba conda "$build/micromamba"; do
    if command -v "$name"; then return; fi
  done
  case "$(uname -s) $(uname -m)" in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    *) echo "silt: no toolchain for $(uname -sm); Linux on x86-64 or Arm is needed" >&2 && return 1 ;;
  esac
  echo "silt: fetching micromamba into $build" >&2
  curl -fsSL -o "$build/micromamba.part" \
    "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform" || return
  chmod +x "$build/micromamba.part"
  mv "$build/micromamba.part" "$build/micromamba"
  echo "$build/micromamba"
}

# install_environment FILE PREFIX: makes PREFIX hold the packages that FILE lists.
install_environment() {
  local file=$1 prefix=$2 client
  if cmp -s "$file" "$prefix/installed.yml"; then return; fi
  client=$(conda_client)
  echo "silt: installing ${file#"$root"/} into $prefix" >&2
  rm -rf "$prefix"
  "$client" env create --quiet --yes --prefix "$prefix" --file "$file" >&2 </dev/null
  cp "$file" "$prefix/installed.yml"
}

# build_targets TARGET...: brings the targets up to date. SILT_PRESET names a preset of CMakePresets.json.
build_targets() {
  mkdir -p "$build"
  (
    if command -v flock >/dev/null; then flock 9; fi
    cd "$root" || exit
    install_environment "$root/environment.yml" "$toolchain"
    PATH=$toolchain/bin:$PATH
    if [[ ! -f $build/build.ninja || -n ${SILT_PRESET:-} && $SILT_PRESET != "$(cat "$build/preset")" ]]; then
      cmake --fresh --preset "${SILT_PRESET:-default}" --log-level=WARNING
      echo "${SILT_PRESET:-default}" >"$build/preset"
    fi
    cd "$build" || exit
    ninja "$@" | sed -u -e '/Re-checking globbed/d' -e '/^ninja: no work to do/d'
  ) 9>"$build/lock" >&2 </dev/null
}
