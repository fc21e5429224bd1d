"""unflap as an app of Home Assistant. `config.yaml`, at the top of the project, describes it.

running      keeps the daemon going, through whatever happens in the house
settings     what the Supervisor and the owner say, and the daemon's config that comes of it
supervisor   asks for the broker, and tells the owner what needs attention
devices      `inspect`, unattended
renames      keeps a source on its entity when that gets a new id
backups      a consistent copy of the state
waiting_page the page while the daemon is not running
"""
