# shellcheck shell=bash
# Sourced by ./silt and the other scripts, which set $root: installs the tools and builds. All output goes to stderr.
# The scripts keep to what a Mac has: bash 3.2 and BSD's tools.

root=${root:?}
build=$root/build
toolchain=$build/toolchain
test_tools=$build/test-tools

case $(uname -s) in
  Darwin) system=macos default_preset=metal ;;
  *) system=linux default_preset=default ;;
esac

# lock DESCRIPTOR: waits until no other process has locked the file that is open there.
lock() {
  if [[ $system == linux ]]; then flock "$1"; else perl -e 'flock STDIN, 2 or die "$!\n"' <&"$1"; fi
}

# read_lines ARRAY: appends each line of the input to the array.
read_lines() {
  local line
  # shellcheck disable=SC2034 # eval reads it
  while IFS= read -r line; do eval "$1+=(\"\$line\")"; done
}

# Prints the path of a conda client, fetching micromamba into the build folder if there is none.
conda_client() {
  local name platform
  for name in micromamba mamba conda "$build/micromamba"; do
    if command -v "$name"; then return; fi
  done
  case "$(uname -s) $(uname -m)" in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    "Darwin arm64") platform=osx-arm64 ;;
    *) echo "silt: no toolchain for $(uname -sm); Linux on x86-64 or Arm, or macOS on Arm, is needed" >&2 && return 1 ;;
  esac
  echo "silt: fetching micromamba into $build" >&2
  curl -fsSL -o "$build/micromamba.part" \
    "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform" || return
  chmod +x "$build/micromamba.part"
  mv "$build/micromamba.part" "$build/micromamba"
  echo "$build/micromamba"
}

# install_environment FILE PREFIX: makes PREFIX hold the packages that FILE lists, unless it does already.
# The list goes on the command line because only `create` takes the same options in every client and version.
# A line that ends in `# [linux]` or `# [macos]` holds on that system alone.
install_environment() {
  local file=$1 prefix=$2
  if cmp -s "$file" "$prefix/installed.yml"; then return; fi
  mkdir -p "$build"
  (
    lock 8
    if cmp -s "$file" "$prefix/installed.yml"; then exit; fi
    client=$(conda_client)
    listed=$(sed -e "s/ # \[$system\]\$//" -e '/ # \[[a-z]*\]$/d' "$file")
    packages=() wheels=() bare_wheels=()
    read_lines packages < <(sed -n '/^dependencies:/,$s/^  - \([^:]*\)$/\1/p' <<<"$listed")
    read_lines wheels < <(sed -n 's/^      - \([^ ]*\)$/\1/p' <<<"$listed")
    read_lines bare_wheels < <(sed -n 's/^      - \([^ ]*\) # no-deps.*/\1/p' <<<"$listed")
    if [[ $(uname -m) == aarch64 ]]; then packages=("${packages[@]/linux-64/linux-aarch64}"); fi
    echo "silt: installing ${file#"$root"/} into $prefix"
    rm -rf "$prefix"
    "$client" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
    pip=("$prefix/bin/python" -I -m pip install --quiet --root-user-action=ignore)
    if ((${#wheels[@]})); then "${pip[@]}" "${wheels[@]}"; fi
    if ((${#bare_wheels[@]})); then "${pip[@]}" --no-deps "${bare_wheels[@]}"; fi
    cp "$file" "$prefix/installed.yml"
  ) 8>"$prefix.lock" >&2 </dev/null
}

install_toolchain() { install_environment "$root/environment.yml" "$toolchain"; }

install_test_tools() { install_environment "$root/tests/environment.yml" "$test_tools"; }

# install_cuda MAJOR_VERSION
install_cuda() { install_environment "$root/scripts/cuda-$1-environment.yml" "$build/cuda-toolkit"; }

install_mlx() { install_environment "$root/scripts/mlx-environment.yml" "$build/mlx"; }

# build_targets TARGET...: brings the targets up to date. SILT_PRESET names a preset of CMakePresets.json; without it
# the build keeps the one that it has.
build_targets() {
  local PATH=$toolchain/bin:$PATH
  install_toolchain
  (
    lock 9
    cd "$root" || exit
    if [[ ! -f $build/build.ninja || ! $build/preset -nt $toolchain/installed.yml ||
      -n ${SILT_PRESET:-} && $SILT_PRESET != "$(<"$build/preset")" ]]; then
      preset=${SILT_PRESET:-$(cat "$build/preset" 2>/dev/null || echo "$default_preset")}
      cmake --fresh --preset "$preset" --log-level=WARNING
      echo "$preset" >"$build/preset"
    fi
    cd "$build" || exit
    ninja "$@" | sed -u -e '/Re-checking globbed/d' -e '/^ninja: no work to do/d'
  ) 9>"$build/lock" >&2 </dev/null
}
