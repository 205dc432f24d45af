# Runs a server for as long as stdin is open, so that it ends with its owner, however that ends.
# Arguments: the server's directory, then the server's arguments.
# stdin: signal names, each confirmed by a line on stderr. stdout: the server's log.
directory=$1
shift
program=${REDIS_LAYERS_SERVER:-$(command -v redis-server || command -v valkey-server)}
if [ -z "$program" ]; then
    echo "neither redis-server nor valkey-server is on PATH: install one, or set REDIS_LAYERS_SERVER"
    exit 1
fi
"$program" "$@" </dev/null 2>&1 &
server=$!
exec >/dev/null
while read -r signal && [ "$signal" != KILL ]; do
    kill -s "$signal" "$server" 2>/dev/null
    echo >&2
done
exec 2>/dev/null
kill -s KILL "$server"
wait
[ "$signal" = KILL ] || rm -rf "$directory"
