-- Opens the shards of a filter, and finds an item's bits.
--
-- A shard is one string, so that it cannot be evicted in part. Its first 64 bytes are text:
-- "BF1:", the number of hashes (2 digits), the number of bits (10), the ID of the rebuild that
-- made it (32 characters) and how many chunks that rebuild has added (16 digits). The bits follow.
-- Exports: HEADER_BYTES, CHUNKS_AT, SEED_BYTES, MISSING, UNKNOWN, open, fields

HEADER_BYTES, CHUNKS_AT, SEED_BYTES = 64, 48, 12
MISSING, UNKNOWN = 2, 3

local opened = {}

-- Gives a shard, or MISSING or UNKNOWN.
function open(key)
  local shard = opened[key]
  if shard then return shard end
  local header = redis.pcall('GETRANGE', key, '0', '63') or ''
  if header == '' then
    shard = MISSING
  elseif type(header) == 'table' then
    if not string.find(header.err, 'WRONGTYPE', 1, true) then error(header) end
    shard = UNKNOWN
  else
    local hashes, bits, rebuild, chunks = string.match(header, '^BF1:(%d%d)(%d%d%d%d%d%d%d%d%d%d)(.+)(................)$')
    if #header == HEADER_BYTES and hashes then
      shard = { hashes = tonumber(hashes), bits = tonumber(bits), rebuild = rebuild, chunks = tonumber(chunks) }
    else
      shard = UNKNOWN
    end
  end
  opened[key] = shard
  return shard
end

-- BITFIELD's arguments to read, or to set, the bits of the item with this index in `seeds`.
function fields(shard, seeds, index, is_setting)
  local bits = shard.bits
  local x, y, z = struct.unpack('>I4I4I4', seeds, (index - 1) * SEED_BYTES + 1)
  local arguments, width = {}, is_setting and 4 or 3
  for at = 0, (shard.hashes - 1) * width, width do
    x, y = x % bits, y % bits
    arguments[at + 1] = is_setting and 'SET' or 'GET'
    arguments[at + 2] = 'u1'
    arguments[at + 3] = string.format('%d', HEADER_BYTES * 8 + x)
    if is_setting then arguments[at + 4] = '1' end
    x, y = x + y, y + z
  end
  return unpack(arguments)
end
