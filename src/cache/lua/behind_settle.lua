-- Ends a batch and gives the lease back.
-- KEYS: the writes, the waiting keys, the failed keys, the lease
-- ARGV: token, then for each write its key and the version that was written, or '' if it failed
-- Reply: how many keys are pending, or nil if the lease was lost
-- Includes: client/clock.lua

-- Twice a batch. It is reached only if keys were written again with much larger values.
local may_read = 2 * 1024 * 1024
local writes, waiting, failed = KEYS[1], KEYS[2], KEYS[3]
if redis.call('GET', KEYS[4]) ~= ARGV[1] then return false end
redis.call('DEL', KEYS[4])

local micros = read_clock()
local written, out_of_waiting, out_of_failed = {}, {}, {}
for i = 2, #ARGV, 2 do
  local key, version = ARGV[i], ARGV[i + 1]
  if version == '' then
    redis.call('ZADD', failed, string.format('%d', micros), key)
    table.insert(out_of_waiting, key)
  else
    table.insert(out_of_failed, key)
    local write = may_read > 0 and redis.call('HGET', writes, key) or ''
    may_read = may_read - #write
    if string.sub(write, 1, #version + 1) == version .. ':' then
      table.insert(written, key)
      table.insert(out_of_waiting, key)
    else
      -- Written again meanwhile, or perhaps so.
      redis.call('ZADD', waiting, string.format('%d', version + 1), key)
    end
  end
end

-- Removals come last, one for each key: in a moving slot, a key that was emptied cannot be touched.
local pending = redis.call('HLEN', writes)
if #out_of_waiting > 0 then redis.call('ZREM', waiting, unpack(out_of_waiting)) end
if #out_of_failed > 0 then redis.call('ZREM', failed, unpack(out_of_failed)) end
if #written > 0 then pending = pending - redis.call('HDEL', writes, unpack(written)) end
return pending
