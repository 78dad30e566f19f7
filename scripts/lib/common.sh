# shellcheck shell=bash
# Shared by the scripts: installs what is missing, and starts and stops local servers.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
LOCAL=$ROOT/.local
PATH=$PATH:$LOCAL/tools/bin

say() { printf '==> %s\n' "$*" >&2; }
fail() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# Prints the first one found, or nothing. `type` fails unless it finds all three.
conda_manager() { type -P micromamba mamba conda | head -n 1 || true; }
is_root() { [ "$(id -u)" = 0 ]; }

# provide WHAT DEBIAN_PACKAGES CONDA_PACKAGES CHECK...
# Installs with apt where we may, else into .local/tools from conda-forge, unless CHECK passes.
provide() {
  local what=$1 debian conda admin=() manager verb=create
  read -ra debian <<<"$2"
  read -ra conda <<<"$3"
  shift 3
  "$@" && return
  is_root || admin=(sudo)
  if have apt-get && { is_root || sudo -n true 2>/dev/null || { have sudo && [ -t 0 ] && sudo -v; }; }; then
    say "Installing $what with apt: ${debian[*]}"
    "${admin[@]}" apt-get update -qq >&2
    "${admin[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${debian[@]}" >/dev/null
  elif [ ${#conda[@]} -gt 0 ] && manager=$(conda_manager) && [ -n "$manager" ]; then
    say "Installing $what into .local/tools from conda-forge: ${conda[*]}"
    [ -d "$LOCAL/tools" ] && verb=install
    "$manager" "$verb" -y -q -p "$LOCAL/tools" --override-channels -c conda-forge "${conda[@]}" >&2
  fi
  hash -r
  "$@" || fail "$what is missing, and cannot be installed without root. Install it (on Debian: apt-get install ${debian[*]}) and run this again."
}

has_build_tools() { have cc && have c++ && have make && have pkg-config && pkg-config --exists openssl zlib; }

provide_build_tools() {
  have cargo || fail "Rust is missing. Install it with rustup and run this again."
  provide "the C tools that librdkafka needs" "build-essential pkg-config libssl-dev zlib1g-dev" "" has_build_tools
}

# Prints the folder that holds initdb and pg_ctl. Debian keeps them off the PATH.
postgres_bin() {
  local folder
  for folder in "${COUNTERFOIL_POSTGRES_BIN:-}" "$(pg_config --bindir 2>/dev/null)" /usr/lib/postgresql/*/bin "$LOCAL/tools/bin"; do
    [ -x "$folder/initdb" ] && [ -x "$folder/psql" ] && { echo "$folder"; return; }
  done
  return 1
}

# Makes the servers that are started run this major version of Postgres, from conda-forge.
use_postgres() {
  local prefix=$LOCAL/postgres-$1 manager
  if [ ! -x "$prefix/bin/initdb" ]; then
    manager=$(conda_manager)
    [ -n "$manager" ] || fail "--postgres needs micromamba or conda. Or set COUNTERFOIL_POSTGRES_BIN to the folder that holds initdb."
    "$manager" create -y -q -p "$prefix" --override-channels -c conda-forge "postgresql=$1" >&2
  fi
  export COUNTERFOIL_POSTGRES_BIN=$prefix/bin
}

has_postgres() { postgres_bin >/dev/null; }

# Prints the first Java that is new enough for Kafka 4.
java_bin() {
  local java
  for java in "$(type -P java)" /usr/lib/jvm/*/bin/java "$LOCAL/tools/bin/java"; do
    "$java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' && { echo "$java"; return; }
  done
  return 1
}

has_java() { java_bin >/dev/null; }

# provide_jars WHAT NAME    Fetches what scripts/lib/NAME-pom.xml lists into .local/NAME/libs.
provide_jars() {
  local pom=$ROOT/scripts/lib/$2-pom.xml
  provide "Java 17 or later" "default-jre-headless" "openjdk" has_java
  cmp -s "$pom" "$LOCAL/$2/pom.xml" && return
  provide "Maven" "maven" "maven" have mvn
  say "Fetching $1 into .local/$2"
  rm -rf "${LOCAL:?}/$2"
  mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$LOCAL/$2/libs" >&2
  cp "$pom" "$LOCAL/$2/pom.xml"
}

provide_kafka() { provide_jars "Apache Kafka" kafka; }
provide_debezium() { provide_jars "Kafka Connect and Debezium" debezium; }

has_mariadb() { have mariadbd && have mariadb-install-db && have mariadb; }

# These packages start no service.
provide_mariadb() {
  PATH=$PATH:/usr/sbin
  provide "MariaDB" "mariadb-server-core mariadb-client-core" "" has_mariadb
}

has_jdk() { has_java && [ -x "$(dirname "$(readlink -f "$(java_bin)")")/javac" ]; }

# Compiles the benchmark's Java consumer, with every warning as an error.
provide_rivals() {
  compile_java "$ROOT/benches/race/Sink.java" "$LOCAL/rivals"
  RACE_JAVA=$(readlink -f "$(java_bin)")
  export RACE_JAVA RACE_CLASSPATH="$LOCAL/rivals:$LOCAL/kafka/libs/*"
}

# compile_java FILE FOLDER    Against Kafka's jars.
compile_java() {
  provide "a JDK, 17 or later" "default-jdk-headless" "openjdk" has_jdk
  provide_kafka
  "$(readlink -f "$(java_bin)")c" -Xlint:all,-path -Werror -proc:none -cp "$LOCAL/kafka/libs/*" -d "$2" "$1"
}

# Exports the two test variables, starting a server for each one that is not set. What it starts
# is stopped, and its files removed, when the script ends.
start_servers() {
  mkdir -p "$LOCAL/run"
  COUNTERFOIL_RUN=$(mktemp -d "$LOCAL/run/XXXXXX")
  export COUNTERFOIL_RUN
  trap stop_servers EXIT
  trap 'exit 130' INT TERM
  if [ -z "${COUNTERFOIL_TEST_DATABASE_URL:-}" ]; then
    COUNTERFOIL_TEST_DATABASE_URL=$("$ROOT/scripts/lib/server" start postgres "$COUNTERFOIL_RUN/postgres")
  fi
  if [ -z "${COUNTERFOIL_TEST_BROKERS:-}" ]; then
    COUNTERFOIL_TEST_BROKERS=$("$ROOT/scripts/lib/server" start kafka "$COUNTERFOIL_RUN/kafka")
  fi
  export COUNTERFOIL_TEST_DATABASE_URL COUNTERFOIL_TEST_BROKERS
}

# Ends what the script has left running in the background.
stop_jobs() { jobs -pr | xargs -r kill; }

# Also stops the servers of a fault test that was interrupted.
stop_servers() {
  local folder
  stop_jobs
  for folder in "$COUNTERFOIL_RUN"/*/; do
    [ -f "$folder/kind" ] && "$ROOT/scripts/lib/server" remove "$(cat "$folder/kind")" "${folder%/}"
  done
  rm -rf "$COUNTERFOIL_RUN"
}
