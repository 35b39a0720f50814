# A small disk of its own for a node's /var/lib/unpin, so that a test can fill it without filling the host's.
# shellcheck shell=bash

DISK_HOME=/var/lib/unpin-disk
DISK_SIZE=2G # the image is sparse, and filling it writes next to nothing

disk_program() { backend_exec "$1" sh "$DISK_HOME/node-disk" "${@:2}" </dev/null; } # NODE VERB...
has_disk() { backend_exec "$1" test -f "$DISK_HOME/image" </dev/null; }
mount_disk() { ! has_disk "$1" || disk_program "$1" mount; }

add_disk() ( # NODE
    if ! has_disk "$1"; then
        work=$(mktemp --directory)
        trap 'rm -rf "$work"' EXIT
        cp "$ROOT/hack/lib/node-disk" "$work"
        truncate --size "$DISK_SIZE" "$work/image"
        PATH=$PATH:/usr/sbin:/sbin mkfs.ext4 -q -m 0 -E root_owner=0:0,lazy_itable_init=1,lazy_journal_init=1 "$work/image"
        tar --create --sparse --directory "$work" node-disk image |
            backend_exec "$1" sh -c "mkdir -p $DISK_HOME && tar --extract --no-same-owner --directory $DISK_HOME"
    fi
    disk_program "$1" mount
)

cmd_disk() { # NODE VERB [SPARE-MIB]
    need_node "$1"
    backend_is_running "$1" || is_vm "$1" || die "$1 is not running"
    case $2/${3:-} in
    add/) add_disk "$1" ;;
    remove/) ! has_disk "$1" || disk_program "$1" remove ;;
    fill/* | free/ | wipe/)
        [[ ${3:-0} =~ ^(0|[1-9][0-9]{0,5})$ ]] || die "the space to leave must be a number of MiB, not '$3'"
        has_disk "$1" || die "$1 has no disk of its own; run hack/cluster disk $1 add"
        disk_program "$@"
        ;;
    *) usage ;;
    esac
}
