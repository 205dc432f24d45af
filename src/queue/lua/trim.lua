-- KEYS: those of the prelude. ARGV: 1 the retention in ms
-- Reply: the number of entries removed

return trim(tonumber(ARGV[1]))
