#!/bin/sh
# Verifies the links, compares them with the last good nights, and publishes both as metrics.
# netbench.service runs it with the variables of nightly.conf. See docs/nightly.md.

# There is no set -e, since a night that fails is the one to publish. -f keeps the globs in OPTIONS.
set -f
: "${HOSTS:?is not set}" "${METRICS:?is not set}"
# At its time limit, systemd signals the whole unit. verify then ends, and the rest still runs.
trap : TERM

netbench verify --hosts "$HOSTS" --no-report $OPTIONS
verified=$?

published=yes
netbench report latest --out "$METRICS/netbench.prom" >/dev/null || published=no
netbench compare last-good --out "$METRICS/netbench-compare.prom" >/dev/null
compared=$?
[ -s "$METRICS/netbench-compare.prom" ] && [ "$compared" -ne 2 ] || published=no

# After a usage error, the latest run may be that of an earlier night.
[ "$verified" -eq 2 ] || netbench compare last-good
# This comes last, so that the printed comparison has the same baseline as the published one.
netbench runs --keep "${KEEP:-30}"

finish() {
    echo "Nightly check: $2"
    exit "$1"
}
[ "$verified" -ne 1 ] || finish 1 "FAIL. See the causes above."
[ "$verified" -ne 2 ] || finish 2 "NOT RUN. See the error above."
[ "$verified" -eq 0 ] || finish "$verified" "INCOMPLETE. See the causes above."
[ "$published" = yes ] || finish 3 "NOT PUBLISHED. The metrics in $METRICS could not be written."
[ "$compared" -ne 1 ] || finish 1 "REGRESSION. The links pass, but are worse than before."
[ "$compared" -eq 0 ] || finish 0 "the links pass, and were not compared with earlier nights."
finish 0 "the links pass, and show no regression."
