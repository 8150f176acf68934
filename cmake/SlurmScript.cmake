# The scripts that `ringtune submit` writes end with the lines of deploy/slurm/train.sh, from `say()` on.
set(script ${PROJECT_SOURCE_DIR}/deploy/slurm/train.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
file(READ ${script} text)
string(FIND "${text}" "say() {" start)
string(SUBSTRING "${text}" ${start} -1 lines)
file(CONFIGURE OUTPUT generated/slurm_launch.inc CONTENT "R\"bash(@lines@)bash\"\n" @ONLY)
