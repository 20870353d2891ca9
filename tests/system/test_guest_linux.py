"""Linux's own mlx5 driver, OpenSM and the stock tools judge the model."""
import re

import pytest

SETUP = r"""
    lid_of() { printf '%d' "$(</sys/class/infiniband/$1/ports/1/lid)"; }
    active() { grep -q ACTIVE "/sys/class/infiniband/$1/ports/1/state"; }
    start_opensm() {
        mkdir -p /run/opensm
        printf '%s\n' 'Default=0x7fff, ipoib: ALL=full;' 'Blue=0x0123, ipoib: ALL=full;' \
            >/run/partitions.conf
        OSM_CACHE_DIR=/run/opensm opensm --guid "$(ibstat -p mlx5_0 | head -1)" \
            --Pconfig /run/partitions.conf --log_file /run/opensm.log --force_log_flush &
        echo $! >/run/opensm.pid
        wait_for 90 "grep -q 'SUBNET UP' /run/opensm.log"
    }
    # pair DEVICE PROGRAM ARGUMENT...: a server on DEVICE, and its client on mlx5_0.
    pair() {
        local device=$1
        shift
        timeout 60 "$@" -d "$device" >&2 &
        wait_for 30 "grep -qi ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6"
        timeout 60 "$@" -d mlx5_0 127.0.0.1
        wait $!
    }
    unload() {
        kill "$(</run/opensm.pid)"
        wait_for 30 "! test -d /proc/$(</run/opensm.pid)/fd/0 && ! grep -q . /proc/$(</run/opensm.pid)/cmdline"
        rmmod mlx5_ib mlx5_core
    }
"""
