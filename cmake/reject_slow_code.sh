#!/bin/sh
# Runs a compile command, and fails it if ptxas spilled registers or serialized wgmma. Either can
# halve a kernel's speed, and ptxas reports the second as a mere note that -Werror lets through.
messages=$("$@" 2>&1)
status=$?
[ -z "$messages" ] || printf '%s\n' "$messages" >&2
if printf '%s' "$messages" | grep -qE 'Registers are spilled|wgmma.* serialized'; then
  echo "error: this kernel would be correct but slow; MIXGEMM_STRICT=OFF builds it anyway" >&2
  exit 1
fi
exit $status
