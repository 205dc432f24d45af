-- Renews a fill token, and its lease on a flight.
-- KEYS: the epoch, the purge log, the key's fills
-- ARGV: token, lease in ms, the flight that the token leads or ''
-- Reply: 1, or 0 if the token is void
-- Includes: client/clock.lua, store/lua/sizes.lua

local token, lease, flight = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local issued = redis.call('HGET', KEYS[3], 't' .. token)
if not issued then return 0 end
local _, epoch = struct.unpack('>dBc0', issued)
if epoch ~= redis.call('GET', KEYS[1]) then return 0 end

if flight ~= '' then
  local _, now = read_clock()
  redis.call('HSET', KEYS[3], 'l' .. flight,
    struct.pack('>dBc0Bc0', now + lease, #epoch, epoch, #token, token))
end
for i = 1, 3 do outlive(KEYS[i], lease) end
return 1
