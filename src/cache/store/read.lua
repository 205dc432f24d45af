-- KEYS: the epoch, then entries
-- Reply: {the time in ms, {each entry without its invalid records, or nil}}

local now = now_ms()
local values = redis.call('MGET', unpack(KEYS))
local epoch, entries = values[1], {}
-- An entry without stamps needs no more checks than the client makes.
local plain = epoch and struct.pack('Bc0B', #epoch, epoch, 0)
for i = 2, #KEYS do
  local entry = values[i]
  local is_plain = plain and entry and string.sub(entry, 1, #plain) == plain
  entries[i - 1] = is_plain and entry or valid_entry(entry, epoch, now)
end
return { now, entries }
