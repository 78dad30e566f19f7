# shellcheck shell=bash
# Installs the tools that packaging and the deployment's tests need. Source it after common.sh.

# from_conda PROGRAM PACKAGE...    For programs that Debian lacks.
from_conda() {
  local program=$1 manager verb=create
  shift
  have "$program" && return
  manager=$(conda_manager)
  [ -n "$manager" ] || fail "$program is missing. Install it, or micromamba, and run this again."
  say "Installing $program into .local/tools from conda-forge"
  [ -d "$LOCAL/tools" ] && verb=install
  "$manager" "$verb" -y -q -p "$LOCAL/tools" --override-channels -c conda-forge "$@" >&2
  hash -r
}

provide_chart_tools() {
  from_conda helm kubernetes-helm
  # conda-forge's has no promtool.
  provide "Prometheus" "prometheus" "" have promtool
}

provide_cluster() {
  from_conda etcd etcd
  from_conda kube-apiserver kubernetes-server
  from_conda kubectl kubernetes-client
}

# Builds the first release from git history, once, for the tests that run it beside today's build.
provide_first_release() {
  local commit=9d8123c target=${CARGO_TARGET_DIR:-$ROOT/target}
  local folder=$LOCAL/release-$commit
  export COUNTERFOIL_FIRST_RELEASE=$folder/counterfoil
  [ -x "$COUNTERFOIL_FIRST_RELEASE" ] && return
  git -C "$ROOT" cat-file -e "$commit^{commit}" || fail "this checkout lacks commit $commit. Run: git fetch --unshallow"
  say "Building the first release, from commit $commit"
  mkdir -p "$folder/source"
  git -C "$ROOT" archive "$commit" | tar -x -C "$folder/source"
  # The two builds have most of their dependencies in common. But Cargo takes them for one package,
  # and would give either the other's build script.
  local package=(--manifest-path "$folder/source/Cargo.toml" --target-dir "$target" --package counterfoil)
  cargo clean --quiet "${package[@]}"
  cargo build --locked --bin counterfoil "${package[@]}"
  mv "$target/debug/counterfoil" "$COUNTERFOIL_FIRST_RELEASE"
  cargo clean --quiet "${package[@]}"
  rm -rf "$folder/source"
}

provide_image_tools() {
  provide_build_tools
  provide "Buildah" "buildah" "" have buildah
  provide "jq" "jq" "jq" have jq
  # These work inside a container too. The images stay under .local unless you name another store.
  export BUILDAH_ISOLATION=${BUILDAH_ISOLATION:-chroot}
  if [ -z "${CONTAINERS_STORAGE_CONF:-}" ]; then
    export CONTAINERS_STORAGE_CONF=$LOCAL/images/storage.conf
    mkdir -p "$LOCAL/images"
    printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/store"\nrunroot = "%s/run"\n' "$LOCAL/images" "$LOCAL/images" >"$CONTAINERS_STORAGE_CONF"
  fi
}

version() { sed -n 's/^version = "\(.*\)"$/\1/p' "$ROOT/Cargo.toml" | head -n 1; }

build_release() {
  say "Building Counterfoil $(version)"
  cargo build --locked --release --bin counterfoil
}

has_browser() { have chromium && have chromedriver; }
has_node() { have npm && node -e 'process.exit(Number(parseInt(process.versions.node) < 18))'; }

install_node_packages() {
  local folder=$ROOT/tests/$1
  provide "Node.js 18 or later" "nodejs npm" "nodejs" has_node
  cmp -s "$folder/package-lock.json" "$folder/node_modules/.installed.json" && return
  say "Installing packages into tests/$1/node_modules"
  npm ci --prefix "$folder" --ignore-scripts --no-audit --no-fund --silent
  cp "$folder/package-lock.json" "$folder/node_modules/.installed.json"
}

# For the console's tests: a browser; and its script's linter and type checker, and an identity provider.
provide_web_tools() {
  provide "Chromium" "chromium chromium-driver" "" has_browser
  install_node_packages web
}
