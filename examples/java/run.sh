#!/usr/bin/env bash
# Generates stubs from proto/, then compiles and runs Loader.java, on Debian's packages:
#   default-jdk-headless protobuf-compiler protobuf-compiler-grpc-java-plugin libprotobuf-dev
#   libprotobuf-java libgrpc-java libguava-java libnetty-java libperfmark-java
#   libgeronimo-annotation-1.3-spec-java
set -euo pipefail
here=$(dirname "$0")
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
classes=$(printf '%s:' /usr/share/java/{protobuf,guava,perfmark-api,geronimo-annotation-1.3-spec}.jar \
  /usr/share/java/grpc-{api,context,core,netty,protobuf,protobuf-lite,stub}.jar \
  /usr/share/java/netty-*.jar)$out

protoc -I "$here/../../proto" --java_out="$out" --grpc_out="$out" \
  --plugin=protoc-gen-grpc=/usr/bin/grpc_java_plugin "$here"/../../proto/dimkey/v1/*.proto
javac -encoding UTF-8 -cp "$classes" -d "$out" "$out"/dimkey/v1/*.java "$here/Loader.java"
java -cp "$classes" Loader "$@"
