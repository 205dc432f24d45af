-- Takes one step of a rebuild. Every step may be repeated.
-- KEYS: a live shard, and the shard that is to replace it
-- ARGV: the rebuild's ID, then one of
--   'begin', lease in ms, hashes, bits
--   'renew', lease in ms
--   'fill', the number of chunks so far, the joined seeds of the next chunk
--   'finish', the number of chunks so far
--   'abandon'
-- Reply: 1 (done), 0 (another rebuild runs, or this one was lost) or UNKNOWN
-- Includes: bloom/lua/bitmap.lua

local id, step = ARGV[1], ARGV[2]
local live, staged = open(KEYS[1]), open(KEYS[2])
if live == UNKNOWN or staged == UNKNOWN then return UNKNOWN end
if live ~= MISSING and live.rebuild == id then return 1 end

if step == 'begin' and staged == MISSING then
  local header = string.format('BF1:%02d%010d%s%016d', ARGV[4], ARGV[5], id, 0)
  -- Allocated whole, because a string that grows reserves more than it needs, and is copied.
  redis.call('SETRANGE', KEYS[2], string.format('%d', HEADER_BYTES + math.ceil(ARGV[5] / 8) - 1), '\0')
  redis.call('PEXPIRE', KEYS[2], ARGV[3])
  redis.call('SETRANGE', KEYS[2], 0, header)
  return 1
end
if staged == MISSING or staged.rebuild ~= id then return 0 end

if step == 'begin' or step == 'renew' then
  redis.call('PEXPIRE', KEYS[2], ARGV[3])
elseif step == 'abandon' then
  redis.call('UNLINK', KEYS[2])
elseif staged.chunks < tonumber(ARGV[3]) then
  -- A failover lost chunks that had been confirmed.
  return 0
elseif step == 'fill' then
  for index = 1, #ARGV[4] / SEED_BYTES do
    redis.call('BITFIELD', KEYS[2], fields(staged, ARGV[4], index, true))
  end
  local chunks = math.max(staged.chunks, ARGV[3] + 1)
  redis.call('SETRANGE', KEYS[2], CHUNKS_AT, string.format('%016d', chunks))
else
  redis.call('RENAME', KEYS[2], KEYS[1])
  redis.call('PERSIST', KEYS[1])
end
return 1
