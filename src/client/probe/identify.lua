-- Names the process that runs it. A proxy may answer INFO itself, but not from inside a script.
-- KEYS: any, to be routed by; they are not touched
-- Reply: the server's run ID, or without INFO an address, which differs between processes

local info = redis.pcall('INFO', 'server')
return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or tostring(redis.call)
