# Runs PostgreSQL on a Unix socket for as long as stdin is open, and then removes its directory.
# Arguments: the directory, then the server's arguments. It prints a line once the server is ready.
directory=$1
shift
for programs in /usr/lib/postgresql/*/bin; do PATH=$PATH:$programs; done
if initdb --no-sync --auth trust --username postgres --encoding UTF8 --locale C "$directory/data" >/dev/null &&
    pg_ctl start --wait --pgdata "$directory/data" --log "$directory/log" \
        --options "-h '' -k '$directory' $*" >/dev/null </dev/null; then
    echo ready
    exec >/dev/null 2>&1
    read -r _
    pg_ctl stop --mode immediate --pgdata "$directory/data"
fi
rm -rf "$directory"
