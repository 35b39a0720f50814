#!/bin/sh
# The count is a shell variable. relay.py only speaks HTTP for it.
count=0
python -u "${0%/*}/relay.py" | while read -r method; do
    [ "$method" != POST ] || count=$((count + 1))
    echo "$count" >/tmp/answer.new
    mv /tmp/answer.new /tmp/answer
done
