-- Reply: 1 if there is upkeep to do

-- Changes nothing, but lets the script go on when memory is full, as a worker's scripts do.
redis.call('XACK', stream, group_name, '0-0')
ensure_group(stream)
enrol(group_name)
return next(upkeep) and 1 or 0
