-- Changes many fields of a session.
-- Exports: in_chunks, delete_fields

-- One command for many fields is several times quicker than one for each, but `unpack` fails near
-- 8,000 items. The number is even, so that names and values stay together.
local CHUNK = 1000

function in_chunks(items, first, last, send)
  for at = first, last, CHUNK do
    send(unpack(items, at, math.min(at + CHUNK - 1, last)))
  end
end

function delete_fields(key, is_deleted)
  local names = {}
  for _, name in ipairs(redis.call('HKEYS', key)) do
    if is_deleted(name) then
      names[#names + 1] = name
    end
  end
  in_chunks(names, 1, #names, function(...) redis.call('HDEL', key, ...) end)
end

