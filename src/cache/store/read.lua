-- KEYS: the epoch, then entries
-- Reply: {the time in ms, {each entry without its invalid records, or nil}}

local now = now_ms()
local values = redis.call('MGET', unpack(KEYS))
local entries = {}
for i = 2, #KEYS do
  entries[i - 1] = valid_entry(values[i], values[1], now)
end
return { now, entries }
