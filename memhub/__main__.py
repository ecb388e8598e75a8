from memhub.cli.main import main

raise SystemExit(main())
