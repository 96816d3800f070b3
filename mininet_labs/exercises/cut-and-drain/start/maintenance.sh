# The spine named in $1 is switched off as soon as this script ends.
weft drain "$1" --dry-run
