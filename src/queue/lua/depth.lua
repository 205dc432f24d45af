-- KEYS: those of the prelude. ARGV: none
-- Reply: the queue's depth, and the names of its groups

local names = {}
for i, group in ipairs(groups_of(stream)) do
  names[i] = group.name
end
return { depth(read_tail()), names }
